mpa_sources = files(
  'crc32c.cpp',
  'deframer.cpp',
  'framer.cpp',
  'negotiation.cpp',
  'port_mapper.cpp',
  'setup_frame.cpp')
mpa_lib = static_library('mpa', mpa_sources,
  override_options: joined,
  dependencies: [core, isal])

mpa = declare_dependency(link_with: mpa_lib, dependencies: core)
