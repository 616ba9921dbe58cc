# DPDK is linked statically and hidden. Its shared build loads every installed driver, and those for mlx cards
# call into libibverbs. Static linking also lets the linker redirect the few calls that would disturb the
# application: see messages.cpp, driver_descriptors.cpp, driver_quirks.cpp and queue_lock.cpp.
dpdk_drivers = ['af_packet', 'af_xdp', 'memif', 'tap', 'virtio'] + get_option('dpdk_drivers')
# These register themselves, so nothing refers to them.
dpdk_whole = ['eal', 'ethdev', 'bus_pci', 'bus_vdev', 'mempool_ring']
foreach driver : dpdk_drivers
  dpdk_whole += 'net_' + driver
endforeach
dpdk_as_needed = ['common_iavf', 'security', 'cryptodev', 'gso', 'hash', 'rcu', 'timer', 'meter', 'net', 'mbuf',
  'mempool', 'ring', 'pci', 'telemetry', 'kvargs']
dpdk_wrapped = ['__printf_chk', '__fprintf_chk', 'puts', 'putchar', 'openlog',
  'close', 'socket', 'accept', 'open64', 'dup', 'epoll_create', 'timerfd_create', 'pipe', 'memfd_create', 'eventfd',
  'recvmsg', 'setsockopt', 'poll', 'sigaction', 'memif_free_regions']

dpdk_libdir = libdpdk.get_variable('libdir')
dpdk_link_args = ['-Wl,--whole-archive']
foreach name : dpdk_whole
  dpdk_link_args += dpdk_libdir / 'librte_@0@.a'.format(name)
endforeach
dpdk_link_args += '-Wl,--no-whole-archive'
foreach name : dpdk_as_needed
  dpdk_link_args += dpdk_libdir / 'librte_@0@.a'.format(name)
endforeach
foreach name : dpdk_wrapped
  dpdk_link_args += '-Wl,--wrap=' + name
endforeach

dpdk_module = shared_library('weft-dpdk',
  'datagram_port.cpp',
  'device.cpp',
  'dpdk_transport.cpp',
  'driver_descriptors.cpp',
  'driver_quirks.cpp',
  'eal.cpp',
  'idle_backoff.cpp',
  'messages.cpp',
  'module.cpp',
  'nic.cpp',
  'nic_setup.cpp',
  'preflight.cpp',
  'queue_lock.cpp',
  'roce_port.cpp',
  'tcp_port.cpp',
  override_options: joined,
  cpp_args: '-DWEFT_DPDK_DRIVERS="@0@"'.format(', '.join(dpdk_drivers)),
  dependencies: [tcpip, threads, libdpdk.partial_dependency(compile_args: true, includes: true).as_system(),
    dependency('libbpf'), dependency('libbsd'), dependency('libxdp'), dependency('numa')],
  link_args: dpdk_link_args + ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  install: true,
  install_dir: get_option('libdir') / 'weft')
