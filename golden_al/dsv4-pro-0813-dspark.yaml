format: 1
model: deepseek-v4-pro-0813
provisional: false
aliases: [deepseek-v4-pro-0813__dspark__native__probabilistic-default]
select:
  model_prefixes: [dsv4, dsv4dspark, dsv4dsparkprob]
  method: dspark
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/31742838308
conditions:
  engine: vllm
  hardware: B300
  draft_sample: probabilistic
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true, reasoning_effort: high}
    sampling: {temperature: 1.0}
acceptance_length:
  thinking_on: {1: 1.84, 2: 2.51, 3: 3.01, 4: 3.36, 5: 3.61, 6: 3.77, 7: 3.73, 8: 3.47}
