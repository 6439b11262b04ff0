format: 1
model: kimi-k3.1-pro
provisional: true
select:
  model_prefixes: [kimik3.1]
  method: dflash
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: e4904851a
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41913266143
conditions:
  engine: sglang
  hardware: B300
  draft_model: RadixArk/Kimi-K3.1-Dflash2-Preview
  verifier: block
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.83, 2: 2.45, 3: 2.9, 4: 3.25, 5: 3.43, 6: 3.57, 7: 3.68, 8: 3.81}
