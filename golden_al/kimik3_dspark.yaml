format: 1
model: kimi-k3
provisional: false
aliases: [kimi-k3__dspark__kimi-k3-dspark__default-default]
select:
  model_prefixes: [kimik3]
  method: dspark
  draft_sample: greedy
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/30304797750
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/Kimi-K3-DSpark
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.84, 2: 2.45, 3: 2.87, 4: 3.22, 5: 3.44, 6: 3.54, 7: 3.78, 8: 3.88}
