# Builds a lesson's program in the directory that docs/course/setup.sh prepares: `make one_send`.
MAKEFLAGS += --silent
CFLAGS = -g -Wall
LDLIBS = -Wl,--as-needed -libverbs -lrdmacm -lweftdv

%: %.c lesson.o loopback.o
	$(CC) $(CFLAGS) -o $@ $^ $(LDLIBS)

help:
	echo "Name a program, as in: make one_send"

# Without targets of their own, make would prefer its built-in rule, which links neither.
lesson.o: lesson.h loopback.h
loopback.o: loopback.h
