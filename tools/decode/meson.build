decode_lib = static_library('decode',
  'capture_file.cpp',
  'cm_messages.cpp',
  'decoder.cpp',
  'fpdu_reader.cpp',
  'headers.cpp',
  'iwarp_messages.cpp',
  'iwarp_rules.cpp',
  'json_output.cpp',
  'report.cpp',
  'roce_flows.cpp',
  'roce_messages.cpp',
  'tcp_connection.cpp',
  'tcp_stream.cpp',
  'text_output.cpp',
  dependencies: [ddp_rdmap, roce, dependency('libpcap'), dependency('zlib')])
decode = declare_dependency(link_with: decode_lib, dependencies: [ddp_rdmap, roce])
decode_command = declare_dependency(sources: files('decode_command.cpp'), dependencies: decode)
