"""Roll-outs of Gymnasium environments, with a batched path for MuJoCo, and four small tasks."""

import gymnasium

_CLASSES = {
    "toy": "Toy",
    "mountain-car": "MountainCar",
    "swing-up": "SwingUp",
    "pixel-swing-up": "PixelSwingUp",
}
TASK_IDS = {name: f"gp_rl/{name}-v0" for name in _CLASSES}

for _name, _id in TASK_IDS.items():
    gymnasium.register(_id, f"gp_rl.envs.control:{_CLASSES[_name]}", max_episode_steps=40)
