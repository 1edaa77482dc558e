import time


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(0.005)


def output_of(process, returncode=0):
    output, _ = process.communicate(timeout=100)
    assert process.returncode == returncode, output
    return output


def history(result, key):
    return result.metrics_dataframe[key].tolist()


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
