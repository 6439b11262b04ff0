format: 1
model: minimax-m3.1-flash
provisional: true
aliases: [minimaxm31flash_dspark]
select:
  model_prefixes: [minimaxm31flash]
  method: dspark
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: b077cb86f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/39895397914
conditions:
  engine: vllm
  hardware: B200
  draft_sample: probabilistic
  verifier: block
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {}
    sampling: {temperature: 1.0, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.82, 2: 2.44, 3: 2.88, 4: 3.19, 5: 3.46, 6: 3.81, 7: 4.04}
