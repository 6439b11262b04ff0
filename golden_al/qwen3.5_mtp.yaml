format: 1
model: qwen3.5-397b-a17b-nvfp4
provisional: false
aliases: [qwen3.5-397b-a17b-nvfp4__mtp__native__default-default]
select:
  model_prefixes: [qwen3.5]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/27317114007
conditions:
  engine: vllm
  hardware: B300
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {enable_thinking: true}
    sampling: {temperature: 0.6, top_p: 0.95, top_k: 20, presence_penalty: 0.0}
  thinking_off:
    chat_template_kwargs: {enable_thinking: false}
    sampling: {temperature: 0.7, top_p: 0.8, top_k: 20, presence_penalty: 1.5}
acceptance_length:
  thinking_on: {1: 1.93, 2: 2.73, 3: 3.39, 4: 3.97, 5: 4.41, 6: 4.8, 7: 5.04, 8: 5.21}
  thinking_off: {1: 1.92, 2: 2.7, 3: 3.33, 4: 3.83, 5: 4.2, 6: 4.48, 7: 4.73, 8: 4.71}
