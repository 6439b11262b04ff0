format: 1
model: hy3-fp8
provisional: true
select:
  model_prefixes: [hy3]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 63de4de46
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/43083634465
conditions:
  engine: vllm
  hardware: B300
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {reasoning_effort: high}
    sampling: {temperature: 0.9, top_p: 1.0, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.76, 2: 2.21, 3: 2.44}
