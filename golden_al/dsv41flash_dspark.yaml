format: 1
model: deepseek-v4.1-flash
provisional: true
aliases: [deepseek-v4.1-flash__dspark__native__probabilistic-block]
select:
  model_prefixes: [dsv41flash]
  method: dspark
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 21f9a8109
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/34493175056
conditions:
  engine: vllm
  draft_sample: probabilistic
  verifier: block
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true, reasoning_effort: high}
    sampling: {temperature: 1.0}
  thinking_off:
    chat_template_kwargs: {thinking: false}
    sampling: {temperature: 1.0}
acceptance_length:
  thinking_on: {1: 1.81, 2: 2.43, 3: 2.9, 4: 3.26, 5: 3.51}
  thinking_off: {1: 1.88, 2: 2.62, 3: 3.27, 4: 3.73, 5: 4.07}
