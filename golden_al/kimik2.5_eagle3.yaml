format: 1
model: kimi-k2.5-nvfp4
provisional: false
retired: true
select:
  model_prefixes: [kimik2.5]
  method: eagle3
source:
  credit: SemiAnalysis, InferenceX
  licence: Apache-2.0
  repository: SemiAnalysisAI/InferenceX
  commit: 843c6254f
  run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/28122195822
conditions:
  engine: vllm
  hardware: B300
  draft_model: lightseekorg/kimi-k2.5-eagle3-mla  # named by the script that measured it, kimik2.5_fp4_b300_vllm.sh
  prompts: SPEED-Bench Qualitative, coding
  max_tokens: 4096
  thinking_on:
    chat_template_kwargs: {thinking: true}
    sampling: {temperature: 1.0, top_p: 0.95}
  thinking_off:
    chat_template_kwargs: {thinking: false}
    sampling: {temperature: 0.6, top_p: 0.95}
acceptance_length:
  thinking_on: {1: 1.83, 2: 2.43, 3: 2.88, 4: 3.24, 5: 3.46, 6: 3.62, 7: 3.71, 8: 3.77}
  thinking_off: {1: 1.8, 2: 2.33, 3: 2.75, 4: 3.06, 5: 3.25, 6: 3.43, 7: 3.46, 8: 3.51}
