fuzz_sources = files(
  'application.cpp',
  'entry.cpp',
  'targets/connections.cpp',
  'targets/decoder.cpp',
  'targets/fpdu_stream.cpp',
  'targets/mpa_setup.cpp',
  'targets/port_mapper.cpp',
  'targets/record_ring.cpp',
  'targets/roce.cpp',
  'targets/roce_cm.cpp',
  'targets/verbs.cpp')
fuzz_dependencies = [ddp_rdmap, decode, rdmacm, roce, weftdv]
if sodium.found()
  fuzz_sources += files('targets/tcpip.cpp')
  fuzz_dependencies += tcpip
endif

# tools/fuzzing configures a build in which all the code is instrumented.
if get_option('fuzzer')
  executable('fuzzer', fuzz_sources, dependencies: fuzz_dependencies, link_args: '-fsanitize=fuzzer',
    export_dynamic: true)
else
  executable('replay', 'replay.c', fuzz_sources, dependencies: fuzz_dependencies, cpp_args: '-O0',
    override_options: joined)
endif
