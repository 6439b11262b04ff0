format: 1
model: kimi-k3
provisional: false
aliases: [kimi-k3__dspark__kimi-k3-dspark__probabilistic-block]
select:
  model_prefixes: [kimik3]
  method: dspark
  draft_sample: probabilistic
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/30316471205
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/Kimi-K3-DSpark
  draft_sample: probabilistic
  verifier: block
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.85, 2: 2.51, 3: 3.0, 4: 3.36, 5: 3.62, 6: 3.75, 7: 3.84, 8: 4.0}
