format: 1
model: glm-5.3-nvfp4
provisional: true
select:
  model_prefixes: [glm5.3]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: bed663026
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41127067850
conditions:
  engine: sglang
  hardware: B300
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    sampling: {temperature: 1.0, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.84, 2: 2.49, 3: 2.94, 4: 3.28, 5: 3.48, 6: 3.7, 7: 3.74, 8: 3.87}
