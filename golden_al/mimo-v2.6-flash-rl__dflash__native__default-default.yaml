format: 1
model: mimo-v2.6-flash-rl
provisional: true
aliases: [mimov2.6flash_dflash]
select:
  model_prefixes: [mimov2.6flash]
  method: dflash
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 43e1b67a8
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41346734342
conditions:
  engine: vllm
  hardware: B300
  draft: the dflash folder of XiaomiMiMo/MiMo-V2.6-Flash-RL
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {enable_thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
  thinking_off:
    chat_template_kwargs: {enable_thinking: false}
    sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
acceptance_length:
  thinking_on: {1: 1.84, 2: 2.51, 3: 2.97, 4: 3.35, 5: 3.76, 6: 3.86, 7: 4.08}
  thinking_off: {1: 1.83, 2: 2.52, 3: 2.95, 4: 3.3, 5: 3.74, 6: 3.89, 7: 4.0}
