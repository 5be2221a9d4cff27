"""Real worker processes, on loopback."""

import subprocess

import pytest

from rbm_tf import Recommender
from rbm_tf.data.output import write_table
from rbm_tf.data.sample import generate
from rbm_tf.data.splits import split_interactions
from rbm_tf.evaluation.targets import Targets
from rbm_tf.ops.metrics import compute_rmse
from scripts.launch_workers import find_free_addresses, start_worker


@pytest.fixture
def launch_workers(tmp_path):
    processes = []

    def start_workers(*flags_by_worker):
        addresses = find_free_addresses(2)
        for index, flags in enumerate(flags_by_worker):
            flags = ["--model_dir", str(tmp_path / "model"), *flags]
            processes.append(
                start_worker(addresses, index, flags, stderr=subprocess.PIPE, text=True)
            )
        return processes[-len(flags_by_worker) :]

    yield start_workers
    for worker in processes:
        worker.kill()
        worker.communicate()


def test_two_workers_resume_after_kill_and_match_one_process(launch_workers, tmp_path):
    split = split_interactions(generate().interactions, "random", 0.2, seed=0)
    training, data_path = split.training, tmp_path / "ratings.parquet"
    ids = {"user": training.user_ids[training.user], "item": training.items.ids[training.item]}
    write_table(data_path, [ids | {"rating": training.value}])

    def measure_accuracy(recommender):
        targets = Targets(split, like_threshold=4)
        probabilities = recommender.batch_scorer.predict_probabilities(
            training, targets.user, targets.item
        )
        ndcg = (
            targets.evaluate_ranker(recommender.batch_scorer.get_top_items, targets.users, 10)
            .metrics["ndcg"]
            .mean()
        )
        return ndcg, compute_rmse(
            probabilities @ recommender.model.scale.levels - targets.pairs.value
        )

    flags = ["--data", str(data_path), "--epochs", "8"]
    chief, peer = launch_workers(flags, flags)
    assert any(line.startswith("epoch  2") for line in chief.stderr)
    peer.kill()
    assert "error: lost contact" in chief.communicate(timeout=120)[1]
    assert not (tmp_path / "model/model.npz").exists()

    workers = launch_workers(flags, flags)
    logs = [worker.communicate(timeout=240)[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], logs
    assert all("Resuming after epoch" in log for log in logs)
    distributed = Recommender.load(tmp_path / "model")
    single_process = Recommender.fit(data_path, epochs=8)
    assert measure_accuracy(distributed) == pytest.approx(
        measure_accuracy(single_process), abs=0.005
    )


def test_workers_with_different_settings_fail_at_startup(launch_workers):
    for worker in launch_workers(["--seed", "1"], ["--seed", "2"]):
        assert "differ in their settings" in worker.communicate(timeout=120)[1]
        assert worker.returncode == 1


def test_missing_peer_times_out(launch_workers):
    (chief,) = launch_workers(["--peer_timeout", "2"])
    assert "within 2 seconds" in chief.communicate(timeout=60)[1]
    assert chief.returncode == 1
