progress: {_target_: metalab.training.monitoring.Progress}
speed: {_target_: metalab.training.monitoring.Speed}
pictures: {_target_: metalab.training.pictures.Pictures}
