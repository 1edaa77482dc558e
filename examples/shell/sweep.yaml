name: descent
storage_path: runs
command: [./descent.sh, "{lr}"]
metric: loss
mode: min
num_samples: 9
seed: 1
space:
  lr: {loguniform: [1e-3, 5e-1]}
scheduler: {kind: asha, max_t: 9, reduction_factor: 3, promote: true}
