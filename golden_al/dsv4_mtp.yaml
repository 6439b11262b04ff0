format: 1
model: deepseek-v4-pro
provisional: false
aliases: [deepseek-v4-pro__mtp__native__default-default]
select:
  model_prefixes: [dsv4]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/27180633016
conditions:
  engine: vllm
  hardware: B300
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true, reasoning_effort: high}
    sampling: {temperature: 1.0}
  thinking_off:
    sampling: {temperature: 1.0}
acceptance_length:
  thinking_on: {1: 1.79, 2: 2.27, 3: 2.49, 4: 2.54, 5: 2.55, 6: 2.55, 7: 2.54, 8: 2.58}
  thinking_off: {1: 1.92, 2: 2.61, 3: 2.97, 4: 3.0, 5: 3.1, 6: 3.16, 7: 3.0, 8: 3.11}
