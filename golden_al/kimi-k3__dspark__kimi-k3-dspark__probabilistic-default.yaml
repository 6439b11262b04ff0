format: 1
model: kimi-k3
provisional: true
select:
  model_prefixes: [kimik3]
  method: dspark
  draft_sample: probabilistic
  verify: standard
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 6481779aa
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41121033716
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/Kimi-K3-DSpark
  draft_sample: probabilistic
  verifier: standard
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
  thinking_off:
    chat_template_kwargs: {thinking: false}
    sampling: {temperature: 0.6, top_p: 0.95, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.86, 2: 2.48, 3: 2.96, 4: 3.24, 5: 3.53, 6: 3.69, 7: 3.84, 8: 3.98}
  thinking_off: {1: 1.89, 2: 2.62, 3: 3.1, 4: 3.41, 5: 3.92, 6: 4.07, 7: 4.22, 8: 4.62}
