format: 1
model: minimax-m3
provisional: false
aliases: [minimax-m3__eagle3__minimax-m3-eagle3-gqa__default-default]
select:
  model_prefixes: [minimaxm3]
  method: eagle3
  draft_family: gqa
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/29784780049
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/MiniMax-M3-EAGLE3-GQA
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking_mode: enabled}
    sampling: {temperature: 1.0, top_p: 0.95, top_k: 40}
  thinking_off:
    chat_template_kwargs: {thinking_mode: disabled}
    sampling: {temperature: 1.0, top_p: 0.95, top_k: 40}
acceptance_length:
  thinking_on: {1: 1.79, 2: 2.39, 3: 2.78, 4: 3.02, 5: 3.21, 6: 3.3, 7: 3.52, 8: 3.51}
  thinking_off: {1: 1.83, 2: 2.46, 3: 2.97, 4: 3.29, 5: 3.72, 6: 3.76, 7: 3.75, 8: 3.93}
