# waypost run examples/sweep/sweep.yaml
name: line
storage_path: runs
trainable: fit_line.py:train
metric: loss
mode: min
num_samples: 12
seed: 1
space:
  lr: {loguniform: [1e-3, 3e-1]}
  momentum: {choice: [0.0, 0.5, 0.9]}
scheduler: {kind: asha, max_t: 27, grace_period: 3, reduction_factor: 3}
retention: {experiment_num_to_keep: 3}
