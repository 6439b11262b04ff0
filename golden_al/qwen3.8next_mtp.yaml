format: 1
model: qwen3.8-flash-next-fp8
provisional: true
aliases: [qwen3.8-flash-next-fp8__mtp__native__default-default]
select:
  model_prefixes: [qwen3.8next]
  method: mtp
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 9d1b7b07e
conditions:
  engine: vllm
acceptance_length:
  thinking_on: {1: 1.65, 2: 2.06, 3: 2.32, 4: 2.47, 5: 2.59, 6: 2.66}
