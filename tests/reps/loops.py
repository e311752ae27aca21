import numpy as np


def drive(agent, env, steps, seed=0):
    """A user's own control loop."""
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        action, _ = agent.predict(observation, deterministic=False)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.update(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following


def snapshot(agent):
    return {name: np.array(array) for name, array in agent._state().items()}


def assert_same(agent, state):
    np.testing.assert_equal(snapshot(agent), state)
