# For the tarball: these libraries are linked statically, as they would bring libstdc++ or D-Bus with them.
# tools/package/tarball.py bundles the others. Little but the links differs from an ordinary build.
add_project_link_arguments('-static-libstdc++', '-Wl,--gc-sections', '-Wl,--exclude-libs,ALL', language: 'cpp')

static_fmt = static_library('static_fmt', 'static_fmt.cpp',
  dependencies: fmt.partial_dependency(compile_args: true, includes: true))
# It goes with fmt because everything links that.
fmt = declare_dependency(link_with: [static_fmt, static_library('nothrow_new', 'nothrow_new.cpp')],
  dependencies: fmt.partial_dependency(compile_args: true, includes: true))

meson.override_dependency('tomlplusplus', declare_dependency(compile_args: '-DTOML_HEADER_ONLY=1'))
meson.override_dependency('libpcap', declare_dependency(
  link_with: static_library('pcap_without_dbus', 'pcap_without_dbus.c'),
  link_args: '-Wl,--undefined=dbus_create',
  dependencies: [cxx.find_library('pcap', static: true),
    dependency('libpcap', static: true).partial_dependency(compile_args: true, includes: true)]))
