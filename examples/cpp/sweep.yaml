name: descent
storage_path: runs
command: [build/descent]
metric: loss
mode: min
num_samples: 4
seed: 1
space:
  lr: {loguniform: [1e-3, 1e-1]}
scheduler:
  kind: pbt
  time_attr: training_iteration
  perturbation_interval: 3
  synch: true
  keep_in_range: true
  hyperparam_mutations:
    lr: {loguniform: [1e-3, 1e-1]}
