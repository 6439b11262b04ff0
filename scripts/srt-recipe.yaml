# A whole srt-slurm recipe with loadgen as its client: srtctl dry-run -f scripts/srt-recipe.yaml
# srt-slurm supplies the frontend's and the workers' addresses, and srtslurm.yaml the account and the partition.
# /shared stands for a folder that all nodes see. It holds the model, a Hugging Face cache that `loadgen prefetch`
# has filled, and a virtual environment with loadgen, made with the container's own Python.
name: glm5.2-agentx
model:
  path: /shared/models/GLM-5.2-NVFP4
  container: lmsysorg/sglang:latest
  precision: fp4
resources:
  gpu_type: b200
  gpus_per_node: 8
  agg_nodes: 1
  agg_workers: 1
slurm:
  time_limit: '06:00:00'  # the default of one hour would not hold the start-up and three points of an hour
extra_mount:
  - /shared:/shared  # srt-slurm does not mount it by itself
frontend:
  type: sglang
backend:
  type: sglang
  sglang_config:
    aggregated:
      served-model-name: zai-org/GLM-5.2
      tensor-parallel-size: 8
      quantization: modelopt_fp4
      enable-metrics: true
      enable-cache-report: true
health_check:
  max_attempts: 360
  interval_seconds: 10
benchmark:
  type: custom
  command: /shared/loadgen-env/bin/loadgen sidecar --gpus 8
  env:
    MODEL: zai-org/GLM-5.2
    MODEL_PREFIX: glm5.2
    CONC_LIST: 8 16 32
    DURATION: '3600'
    RESULT_DIR: /logs/agentic
    AIPERF_APPLY_CHAT_TEMPLATE: 'true'
    HF_HUB_CACHE: /shared/huggingface/hub
    HF_HUB_OFFLINE: '1'
