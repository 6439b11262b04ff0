format: 1
model: minimax-m3
provisional: true
select:
  model_prefixes: [minimaxm3]
  method: eagle3
  draft_family: gqa
  verify: block
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 6481779aa
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41121037354
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/MiniMax-M3-EAGLE3-GQA
  verifier: block
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking_mode: enabled}
    sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
  thinking_off:
    chat_template_kwargs: {thinking_mode: disabled}
    sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.79, 2: 2.37, 3: 2.76, 4: 3.01, 5: 3.2, 6: 3.36, 7: 3.52, 8: 3.51}
  thinking_off: {1: 1.83, 2: 2.44, 3: 2.93, 4: 3.25, 5: 3.55, 6: 3.66, 7: 3.78, 8: 3.89}
