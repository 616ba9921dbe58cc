# DPDK is linked statically and hidden. Its shared build loads every installed driver, and those for mlx cards
# call into libibverbs. Static linking also lets the linker redirect the few calls that would disturb the
# application: see messages.cpp, driver_descriptors.cpp, driver_quirks.cpp and queue_lock.cpp.
fs = import('fs')
dpdk_archive = libdpdk.get_variable('libdir') / 'librte_@0@.a'
dpdk_misfits = []
if not get_option('dpdk').enabled() and (libdpdk.version().version_compare('<22.11') or libdpdk.version().version_compare('>=25'))
  dpdk_misfits += 'weft knows releases 22.11 to 24.11, and tries others only with -Ddpdk=enabled'
endif

dpdk_drivers = ['af_packet', 'af_xdp', 'memif', 'tap', 'virtio']
foreach driver : get_option('dpdk_drivers')
  if fs.exists(dpdk_archive.format('net_' + driver))
    dpdk_drivers += driver
  else
    message('This DPDK has no driver', driver)
  endif
endforeach
# These register themselves, so nothing refers to them.
dpdk_whole = ['eal', 'ethdev', 'bus_pci', 'bus_vdev', 'mempool_ring']
foreach driver : dpdk_drivers
  dpdk_whole += 'net_' + driver
endforeach
dpdk_link_args = ['-Wl,--whole-archive']
foreach name : dpdk_whole
  dpdk_link_args += dpdk_archive.format(name)
endforeach
dpdk_link_args += '-Wl,--no-whole-archive'
foreach name : ['common_iavf', 'security', 'cryptodev', 'gso', 'hash', 'rcu', 'timer', 'meter', 'net', 'mbuf',
  'mempool', 'ring', 'pci', 'telemetry', 'kvargs', 'log']
  if fs.exists(dpdk_archive.format(name))
    dpdk_link_args += dpdk_archive.format(name)
  endif
endforeach
dpdk_needs = [threads, cxx.find_library('m')]
foreach name : ['libbpf', 'libbsd', 'libxdp', 'numa']
  dpdk_needs += dependency(name, required: false)
endforeach
if not cxx.links('int main() {}', args: dpdk_link_args, dependencies: dpdk_needs, name: 'static DPDK')
  dpdk_misfits += 'its static libraries do not link, as meson-logs/meson-log.txt shows'
endif

# The calls to redirect, by the library that makes them. Without any one of them, a test in tests/dpdk fails.
dpdk_wrapped = {
  '__printf_chk': 'eal', '__fprintf_chk': 'eal', 'close': 'eal', 'epoll_create': 'eal', 'timerfd_create': 'eal',
  'pipe': 'eal', 'memfd_create': 'eal',
  'socket': 'net_memif', 'accept': 'net_memif', 'eventfd': 'net_memif', 'recvmsg': 'net_memif',
  'memif_free_regions': 'net_memif',
  'open64': 'net_tap', 'sigaction': 'net_tap', 'setsockopt': 'net_af_packet', 'poll': 'net_af_packet'}
if libdpdk.version().version_compare('<24.11')
  dpdk_wrapped += {'dup': 'net_tap', 'puts': 'eal', 'openlog': fs.exists(dpdk_archive.format('log')) ? 'log' : 'eal'}
endif
foreach name, library : dpdk_wrapped
  called = run_command(find_program('nm'), '--undefined-only', '--format=just-symbols', dpdk_archive.format(library),
    check: false).stdout().split()
  dpdk_link_args += '-Wl,--wrap=' + name
  if name not in called
    dpdk_misfits += 'its library @0@ does not call @1@, which weft redirects'.format(library, name)
  endif
endforeach

if dpdk_misfits.length() != 0
  have_dpdk = false
  dpdk_verdict = 'DPDK @0@ does not fit: @1@'.format(libdpdk.version(), '; '.join(dpdk_misfits))
  get_option('dpdk').require(false, error_message: dpdk_verdict)
  message(dpdk_verdict + '. Building without the DPDK transport.')
  subdir_done()
endif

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
  dependencies: [tcpip, dpdk_needs, libdpdk.partial_dependency(compile_args: true, includes: true).as_system()],
  link_args: dpdk_link_args + ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  install: true,
  install_dir: get_option('libdir') / 'weft')
