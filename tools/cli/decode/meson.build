# Apart, for the tests that only want a capture's packets.
capture_lib = static_library('capture', 'capture_file.cpp', 'headers.cpp', 'tunnels.cpp',
  dependencies: [core, dependency('libpcap'), dependency('zlib')])
capture = declare_dependency(link_with: capture_lib, dependencies: core)

subdir('page')

decode_lib = static_library('decode',
  'census.cpp',
  'clocks.cpp',
  'cm_fields.cpp',
  'cm_messages.cpp',
  'crossings.cpp',
  'decoder.cpp',
  'fpdu_reader.cpp',
  'html_output.cpp',
  'iwarp_messages.cpp',
  'iwarp_rules.cpp',
  'join.cpp',
  'json_output.cpp',
  'report.cpp',
  'roce_flows.cpp',
  'roce_messages.cpp',
  'tally.cpp',
  'tcp_connection.cpp',
  'tcp_stream.cpp',
  'text_output.cpp',
  'ties.cpp',
  override_options: joined,
  dependencies: [capture, ddp_rdmap, roce, dependency('zlib')])
decode = declare_dependency(link_with: decode_lib, dependencies: [capture, ddp_rdmap, roce])
decode_command = declare_dependency(sources: files('decode_command.cpp'), dependencies: decode)
