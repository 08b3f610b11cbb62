"""Debian's ffmpeg, which finds the driver with dlsym."""

from harness import MiB


def ffmpeg(size, filters):
    source = ["-f", "lavfi", "-i", f"testsrc=size={size}:rate=10:duration=2"]
    return [
        "ffmpeg",
        "-nostdin",
        "-v",
        "fatal",
        "-init_hw_device",
        "cuda",
        *source,
        "-vf",
        filters,
        "-f",
        "framemd5",
        "-",
    ]


def test_frames_are_unchanged_and_the_ledger_exact(lab):
    run = lab.compare(*ffmpeg("640x360", "format=nv12,hwupload_cuda,hwdownload,format=nv12"))
    assert run.stdout == lab.run(*ffmpeg("640x360", "format=nv12"), shim=False).stdout
    run.assert_matches_simulator()
    device = run.device()
    assert device["peak_bytes"] >= 640 * 360 * 3 // 2
    assert device["allocations"] == device["frees"] > 0
    assert device["peak_holders"][0]["library"].startswith("libavutil")


def test_its_oom_is_reported(lab):
    # `reverse` keeps every frame until the last has come.
    command = ffmpeg("1280x720", "format=nv12,hwupload_cuda,reverse,hwdownload,format=nv12")
    run = lab.compare(*command, status=None, CUDASIM_CAPACITY=16 * MiB)
    assert run.returncode != 0
    run.assert_matches_simulator()
    oom = run.ooms()[0]
    assert (oom["api"], oom["recovered"]) == ("cuMemAlloc", False)
    assert oom["live_bytes"] <= 16 * MiB < oom["live_bytes"] + oom["requested_bytes"]
    assert oom["library"].startswith("libavutil")
    assert sum(holder["bytes"] for holder in oom["holders"]) == oom["live_bytes"]
