accelerator: auto  # or cpu, gpu, cuda:1
precision: auto  # or bf16-mixed, 16-mixed, 32-true
devices: 1  # how many on each machine, or which GPUs, as [0,2]
num_nodes: 1
compile: false  # torch.compile for training steps of a fixed shape
