format: 1
model: minimax-m3
provisional: false
aliases: [minimax-m3__eagle3__minimax-m3-eagle3__default-default]
select:
  model_prefixes: [minimaxm3]
  method: eagle3
  draft_family: default
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/28061204145
conditions:
  engine: vllm
  hardware: B300
  draft_model: Inferact/MiniMax-M3-EAGLE3
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking_mode: enabled}
    sampling: {temperature: 1.0, top_p: 0.95, top_k: 40}
  thinking_off:
    chat_template_kwargs: {thinking_mode: disabled}
    sampling: {temperature: 1.0, top_p: 0.95, top_k: 40}
acceptance_length:
  thinking_on: {1: 1.78, 2: 2.38, 3: 2.83, 4: 3.11, 5: 3.35, 6: 3.45, 7: 3.53, 8: 3.74}
  thinking_off: {1: 1.84, 2: 2.52, 3: 2.93, 4: 3.41, 5: 3.59, 6: 3.57, 7: 3.85, 8: 4.06}
