from shoal.runtime.repo import Repo, cache, file_cache


def test_outlining_a_tree_file_by_file_does_not_rewrite_the_cache_each_time(tmp_path, monkeypatch):
    for number in range(200):
        (tmp_path / f"m{number:03}.py").write_text(f"def f{number:03}(): pass\n")
    entries_written = []
    monkeypatch.setattr(file_cache, "MIN_CACHED_BYTES", 4)
    monkeypatch.setattr(cache, "save", lambda root, topic, values: entries_written.append(len(values)))
    repo = Repo(tmp_path)
    for file in repo.files:
        repo.outlines([file.path])
    assert entries_written[-1] >= 160 and sum(entries_written) <= 6 * 200
