import pytest

from rbm_tf.resources import get_memory_bytes


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_container_limit_applies_if_it_is_below_the_machine_memory(tmp_path, write_file, name):
    machine_bytes = get_memory_bytes(tmp_path)
    write_file("500000000\n", name)
    assert get_memory_bytes(tmp_path) == 500_000_000
    write_file(f"{2 * machine_bytes}\n", name)
    assert get_memory_bytes(tmp_path) == machine_bytes


def test_unlimited_container_has_the_machine_memory(tmp_path, write_file):
    machine_bytes = get_memory_bytes(tmp_path)
    write_file("max\n", "memory.max")
    assert get_memory_bytes(tmp_path) == machine_bytes > 1e9
