transport_sources = files(
  'load_dpdk.cpp',
  'memory/conditions.cpp',
  'memory/memory_stream.cpp',
  'memory/memory_transport.cpp',
  'memory/packet_port.cpp',
  'memory/pipe.cpp',
  'memory/ring_memory.cpp',
  'memory/stream_port.cpp',
  'open.cpp',
  'sockets/batch_reader.cpp',
  'sockets/neighbours.cpp',
  'sockets/packet_io.cpp',
  'sockets/port_group.cpp',
  'sockets/reactor.cpp',
  'sockets/shared_port.cpp',
  'sockets/slot_table.cpp',
  'sockets/socket_calls.cpp',
  'sockets/socket_transport.cpp',
  'sockets/tcp_port.cpp',
  'sockets/tcp_stream.cpp',
  'sockets/udp_port.cpp',
  'sockets/unix_calls.cpp',
  'wrapper.cpp')
transport_lib = static_library('transport', transport_sources,
  override_options: joined,
  dependencies: [core, liburing])

transport = declare_dependency(link_with: transport_lib, dependencies: core)

sodium = dependency('libsodium', required: get_option('dpdk'))
if sodium.found()
  subdir('tcpip')
endif
libdpdk = dependency('libdpdk', required: get_option('dpdk'))
have_dpdk = libdpdk.found() and sodium.found()
if have_dpdk
  subdir('dpdk')
endif
