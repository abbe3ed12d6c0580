"""A request's cache scope on its way to another replica."""

from tests.engine.folders import write_model


def test_every_replica_keeps_clients_prefixes_apart(serve, tmp_path):
    def cached_tokens(salt):
        """The two prompts arrive together, so each replica gets one."""
        body = {"input_ids": [[1] * 40] * 2, "cache_salt": salt, "sampling_params": {"max_new_tokens": 1}}
        return [answer["meta_info"]["cached_tokens"] for answer in server.post("/generate", body)]

    with serve(write_model(tmp_path / "model"), "--device", "cpu", "--dp", 2) as server:
        assert [cached_tokens(salt) for salt in ("ann", "bob", "ann")] == [[0, 0], [0, 0], [32, 32]]
