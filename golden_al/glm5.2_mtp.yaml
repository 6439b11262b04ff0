format: 1
model: glm-5.2-fp8
provisional: false
aliases: [glm-5.2-fp8__mtp__native__default-default]
select:
  model_prefixes: [glm5.2]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/28058352479
conditions:
  engine: vllm
  hardware: B300
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {enable_thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.84, 2: 2.5, 3: 2.99, 4: 3.33, 5: 3.61, 6: 3.78, 7: 3.91, 8: 4.06}
