# Small programs for the libraries that bring none that checks its data.
mpi = dependency('ompi-c', required: false, include_type: 'system')
if mpi.found()
  executable('mpi_collectives', 'mpi_collectives.c', dependencies: mpi)
endif

gloo = meson.get_compiler('cpp').find_library('gloo', required: false)
if gloo.found()
  executable('gloo_allreduce', 'gloo_allreduce.cpp', dependencies: gloo, override_options: ['optimization=0'])
endif

iscsi = dependency('libiscsi', required: false)
if iscsi.found()
  executable('iscsi_copy', 'iscsi_copy.c', dependencies: iscsi)
endif
