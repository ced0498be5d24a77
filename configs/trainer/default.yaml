accelerator: auto  # or cpu, or gpu
precision: auto  # or bf16-mixed, 16-mixed, 32-true
devices: 1  # on each machine
num_nodes: 1
compile: false  # torch.compile for LabNet while it trains
