format: 1
model: muse-spark-open-816b-a42b-nvfp4
provisional: true
select:
  model_prefixes: [musespark]
  method: dflash
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 21f9a8109
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/38808046215
conditions:
  engine: sglang
  hardware: B200
  draft_model: RadixArk/Muse-Spark-Open-DFlash2
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    sampling: {temperature: 1.0, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.85, 2: 2.54, 3: 3.06, 4: 3.44, 5: 3.7, 6: 3.93, 7: 4.05}
