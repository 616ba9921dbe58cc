tcpip_lib = static_library('tcpip',
  'arp.cpp',
  'connection.cpp',
  'connection_input.cpp',
  'connection_output.cpp',
  'headers.cpp',
  'icmp.cpp',
  'ipv4.cpp',
  'reassembly.cpp',
  'scoreboard.cpp',
  'secrets.cpp',
  'sender.cpp',
  'stack.cpp',
  'tcp.cpp',
  'udp.cpp',
  override_options: joined,
  dependencies: [core, sodium])

tcpip = declare_dependency(link_with: tcpip_lib, dependencies: [core, sodium])
