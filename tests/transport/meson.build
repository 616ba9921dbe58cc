
if sodium.found()
  subdir('tcpip')
endif
