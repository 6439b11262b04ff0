format: 1
model: kimi-k3.1-pro
provisional: true
select:
  method: dspark
  draft_sample: probabilistic
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 31081b5c8
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/45688362130
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/Kimi-K3.1-Pro-DSpark
  draft_sample: probabilistic
  draft_kv_cache: fp8
  verifier: block
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.86, 2: 2.56, 3: 3.09, 4: 3.46, 5: 3.85, 6: 4.04, 7: 4.15}
