format: 1
model: glm-5.3-flash
provisional: true
select:
  model_prefixes: [glm5.3flash]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: '526346196'
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41288481245
conditions:
  engine: vllm
  hardware: B300
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {reasoning_effort: max}
    sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.86, 2: 2.52, 3: 3.0, 4: 3.35, 5: 3.6, 6: 3.79, 7: 3.93, 8: 3.99}
