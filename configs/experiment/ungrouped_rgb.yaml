# @package _global_
model: {colour_space: rgb, groups: 1}
