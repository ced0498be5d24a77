# @package _global_
model: {colour_space: lab, groups: 2}
