"""PPO's update: that of Stable-Baselines3, and what is added to it."""

import tempfile
from contextlib import closing, contextmanager

import pytest
import stable_baselines3 as sb3
import torch

from cosimgym_env import load_policy, train
from cosimgym_env.sb3 import CosimVecEnv
from cosimgym_env.training.ppo import PPO
from training_toys import TINY, Tank, tank


@contextmanager
def pytorch_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("changes", "arguments"),
    [
        ({}, {"batch_size": 10, "n_epochs": 2}),
        ({}, {"batch_size": 5, "ent_coef": 0.1, "clip_range_vf": 0.01, "normalize_advantage": False}),
        ({}, {"batch_size": 10, "target_kl": 1e-4, "learning_rate": 0.003}),
        ({}, {"batch_size": 10, "n_epochs": 2, "use_sde": True}),
        (
            {"federate_configs.plant.n_instances": 2, "agent.actions": ["plant.*/x"]},
            {"batch_size": 10, "n_epochs": 2, "ent_coef": 0.1},
        ),
        ({"agent.observation_format": "dict"}, {"batch_size": 20, "n_epochs": 1}),
        ({"agent.actions": [{"topic": "plant.0/x", "bins": 3}]}, {"batch_size": 20, "n_epochs": 1}),
    ],
)
def test_the_weights_equal_those_of_stable_baselines3(changes, arguments):
    changes = changes | {"agent.terminate": [{"topic": "plant.0/level", "below": -0.5}]}
    policy = "MultiInputPolicy" if "agent.observation_format" in changes else "MlpPolicy"

    def learn(kind):
        with closing(CosimVecEnv(tank(Tank, length=4), 4, changes)) as envs:
            return kind(policy, envs, n_steps=5, seed=1, **arguments).learn(60)

    theirs, ours = learn(sb3.PPO), learn(PPO)
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), atol=2e-5, rtol=0)
    assert dict(ours.logger.name_to_value).keys() >= theirs.logger.name_to_value.keys()
    assert [each["l"] for each in ours.ep_info_buffer] == [each["l"] for each in theirs.ep_info_buffer]


def test_plain_stable_baselines3_loads_a_checkpoint_and_pytorch_is_left_as_it_was(tmp_path):
    with pytorch_threads(2):
        run = train(tank(Tank, **TINY), folder=tmp_path / "run", progress=False)
        assert torch.get_num_threads() == 2
    with closing(CosimVecEnv(run.scenario, 2)) as envs:
        with pytest.warns(UserWarning, match="trained on normalised observations"):
            model = sb3.PPO.load(run.checkpoint("last"), envs, custom_objects={"learning_rate": 1e-3})
        assert model.learn(16, reset_num_timesteps=False).num_timesteps == 64


def test_logging_and_callbacks_change_no_weight_and_leave_no_folder(tmp_path, monkeypatch, capsys):
    def weights(name, callbacks=(), **more):
        written = tank(Tank, **TINY | {"hyperparameters": TINY["hyperparameters"] | more})
        run = train(written, folder=tmp_path / name, progress=False, callbacks=callbacks)
        return load_policy(run, "last").network.state_dict()

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    quiet = weights("quiet")
    assert capsys.readouterr().out == ""
    torch.testing.assert_close(weights("verbose", verbose=1), quiet, atol=0, rtol=0)
    assert "explained_variance" in capsys.readouterr().out
    watched = weights("watched", [sb3.common.callbacks.EventCallback()])
    torch.testing.assert_close(watched, quiet, atol=0, rtol=0)
    assert not list(tmp_path.glob("SB3-*"))


def trained(folder, written):
    return load_policy(train(written, folder=folder, progress=False), "last")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["target_kl", "clip_range_vf"])
def test_a_group_critic_keeps_to_the_limits_of_an_update(tmp_path, key):
    def weights(name, **more):
        hyperparameters = TINY["hyperparameters"] | {"n_epochs": 3} | more
        written = tank(Tank, **TINY | {"hyperparameters": hyperparameters}, group_size=2, group_critic=True)
        return torch.nn.utils.parameters_to_vector(trained(tmp_path / name, written).network.parameters())

    free = weights("free")
    assert torch.allclose(weights("wide", **{key: 1e3}), free, atol=1e-6)
    assert not torch.allclose(weights("narrow", **{key: 1e-9}), free, atol=1e-4)


@pytest.mark.parametrize("observation_format", ["flat", "dict"])
def test_a_mean_far_beyond_its_bound_comes_back(observation_format):
    def mean_after_learning(keeps_means_near_bounds):
        changes = {"agent.observation_format": observation_format}
        policy = "MlpPolicy" if observation_format == "flat" else "MultiInputPolicy"
        with closing(CosimVecEnv(tank(Tank, length=4), 2, changes)) as envs:
            model = PPO(policy, envs, 0.01, n_steps=4, batch_size=8, seed=1)
            model.keeps_means_near_bounds = keeps_means_near_bounds
            model.policy.log_std.requires_grad_(False).fill_(-2)
            model.policy.action_net.bias.data.fill_(5)
            model.rollout_buffer.compute_returns_and_advantage = lambda **_: None  # no action is any better
            seen = model.learn(80).policy.obs_to_tensor(envs.reset())[0]
        return model.policy.get_distribution(seen).mode().max().item()

    assert mean_after_learning(True) < 1.2 and mean_after_learning(False) > 4.9


@pytest.mark.parametrize("changes", [{"exploration": [0.2, 0.1]}, {"group_size": 2, "group_critic": True}])
def test_a_callback_sees_the_statistics_of_an_update(tmp_path, changes):
    class Watcher(sb3.common.callbacks.BaseCallback):
        def _on_step(self):
            seen.update(self.logger.name_to_value)
            return True

    seen = {}
    train(tank(Tank, **TINY, **changes), folder=tmp_path / "run", progress=False, callbacks=[Watcher()])
    assert seen["train/value_loss"] > 0 and abs(seen["train/approx_kl"]) < 1
    assert {"train/policy_gradient_loss", "train/entropy_loss", "train/clip_fraction"} <= seen.keys()
