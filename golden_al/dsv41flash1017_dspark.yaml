format: 1
model: deepseek-v4.1-flash-1017
provisional: true
select:
  model_prefixes: [dsv41flash1017]
  method: dspark
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 5ca99cd69
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/39037801564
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
    sampling: {temperature: 1.0}
acceptance_length:
  thinking_on: {1: 1.8, 2: 2.4, 3: 2.82, 4: 3.13, 5: 3.37, 6: 3.45, 7: 3.48, 8: 3.33}
  thinking_off: {1: 1.88, 2: 2.62, 3: 3.21, 4: 3.63, 5: 3.98, 6: 4.27, 7: 4.36, 8: 4.13}
