"""The lab itself, with no weft in it: a failure here explains the others."""


def test_the_guest_runs_rping_on_siw(siw, port):
    rping = ["rping", "-a", siw.guest.address, "-p", port, "-C", 2, "-V"]
    server = siw.guest.serve(*rping, "-s", port=port)
    assert "rdma-ping-1" in siw.guest.spawn(*rping, "-c", "-v").wait().stdout
    server.wait()


def test_a_second_host_reaches_the_guest_with_jumbo_frames(siw, port):
    siw.set_mtu(9000)
    second = siw.add_host()
    listener = second.spawn("python3", "-c", f"""if True:
        import socket
        stream, _ = socket.create_server(("", {port})).accept()
        print(stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG))""").wait_for_listener(port)
    siw.guest.spawn("bash", "-c", f": >/dev/tcp/{second.address}/{port}").wait()
    assert int(listener.wait().stdout) > 8000
