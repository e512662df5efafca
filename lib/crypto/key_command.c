/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "crypto/key_command.h"

#include <ctype.h>
#include <fcntl.h>
#include <openssl/asn1.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* How soon an exit or a stop is noticed. A daemon that the program starts may keep its pipes. */
#define LOOK_PERIOD_MS 10
/* A killed program that takes longer than this to end, as on a dead mount, is left behind. */
#define KILL_PATIENCE_MS 1000
/* How much of the end of standard error is kept, and how much of that is quoted. */
#define COMPLAINT_KEPT	 4096
#define COMPLAINT_QUOTED 300
/* A key in one word has this many symbols. A part of one that is worth hiding has the others. */
#define SUSPECT_RUN	   40
#define SUSPECT_HEX_DIGITS 16
#define SUSPECT_BASE64_RUN 12

#define DIGITS_AND_CAPITALS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define KEY_SYMBOLS	    DIGITS_AND_CAPITALS "abcdefghijklmnopqrstuvwxyz+/-_=:"

/* Lives in secret memory. */
struct command {
	char *const *argv;
	pid_t pid;
	int status;
	/* Standard output and standard error. A descriptor is -1 after its end of file. */
	struct pollfd pipes[2];
	size_t output_length, complaint_length;
	/* With room to see that there is too much. */
	uint8_t output[PAC_KEY_FILE_MAX + 1];
	char complaint[COMPLAINT_KEPT + 1];
};

/* The environment, less what is meant for this process alone. The caller frees the array. */
static char **
environment_copy(void)
{
	static const char *const withheld[] = { "LD_PRELOAD=", "NOTIFY_SOCKET=" };
	size_t count = 0;
	char **copy;

	while (environ[count] != NULL) {
		count++;
	}
	copy = calloc(count + 1, sizeof(*copy));
	for (size_t i = 0, kept = 0; copy != NULL && i < count; i++) {
		bool keep = true;

		for (size_t j = 0; j < PAC_COUNTOF(withheld); j++) {
			keep &= strncmp(environ[i], withheld[j], strlen(withheld[j])) != 0;
		}
		if (keep) {
			copy[kept++] = environ[i];
		}
	}
	return copy;
}

/*
 * Returns 0 or an errno. fork() would write-protect all memory, and so stall every other thread.
 * posix_spawn() shares the memory until the exec.
 */
static int
command_spawn(struct command *command, int output, int complaints)
{
	char **environment = environment_copy();
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	int rc = environment != NULL ? 0 : ENOMEM;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&files);
	rc = rc ?: posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
	rc = rc ?: posix_spawn_file_actions_adddup2(&files, complaints, STDERR_FILENO);
	rc = rc ?: posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	/* SPDK opens its disks and its sockets without O_CLOEXEC. */
	rc = rc ?: posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
	rc = rc	   ?:
		     posix_spawn(&command->pid, command->argv[0], &files, &attributes,
				 command->argv, environment);
	posix_spawn_file_actions_destroy(&files);
	posix_spawnattr_destroy(&attributes);
	free(environment);
	return rc;
}

static int
command_start(struct command *command, struct pac_error *err)
{
	int output[2] = { -1, -1 }, complaints[2] = { -1, -1 };
	const char *program = command->argv[0];
	int rc;

	rc = pipe2(output, O_CLOEXEC) != 0 || pipe2(complaints, O_CLOEXEC) != 0 ?
		     errno :
		     command_spawn(command, output[1], complaints[1]);
	close(output[1]);
	close(complaints[1]);
	command->pipes[0] = (struct pollfd){ output[0], POLLIN };
	command->pipes[1] = (struct pollfd){ complaints[0], POLLIN };
	if (rc == 0) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_NO_KEY, "the command '%s' cannot be started (%s)%s", program,
		strerror(rc),
		rc == ENOEXEC ? ": a script needs a first line such as '#!/bin/sh'" :
		rc == EACCES  ? ": check that this user may execute it" :
		rc != ENOENT  ? "" :
		access(program, F_OK) == 0 ?
			       ": the interpreter in its first line is missing, or that line ends "
			       "with a carriage return" :
		strchr(program, ' ') != NULL ?
			       ": no shell splits it, so give each argument by itself" :
			       ": check its path");
}

/* Returns how many bytes were read, without waiting. */
static size_t
pipe_read(struct pollfd *pipe, void *buffer, size_t size)
{
	ssize_t count;

	if (pipe->revents == 0) {
		return 0;
	}
	count = TEMP_FAILURE_RETRY(read(pipe->fd, buffer, size));
	if (count <= 0) {
		close(pipe->fd);
		pipe->fd = -1;
	}
	return PAC_MAX(count, 0);
}

/* Read what the program has written. Returns false if nothing came within the time. */
static bool
command_collect(struct command *command, int wait_ms)
{
	if (poll(command->pipes, PAC_COUNTOF(command->pipes), wait_ms) <= 0) {
		return false;
	}
	if (command->complaint_length == COMPLAINT_KEPT) {
		command->complaint_length /= 2;
		memcpy(command->complaint, command->complaint + command->complaint_length,
		       command->complaint_length);
	}
	command->output_length +=
		pipe_read(&command->pipes[0], command->output + command->output_length,
			  sizeof(command->output) - command->output_length);
	command->complaint_length +=
		pipe_read(&command->pipes[1], command->complaint + command->complaint_length,
			  COMPLAINT_KEPT - command->complaint_length);
	return true;
}

/* If something else has reaped the program, its status stays at a failure. */
static bool
command_has_ended(struct command *command)
{
	return waitpid(command->pid, &command->status, WNOHANG) != 0;
}

static void
command_kill(struct command *command)
{
	uint64_t deadline = pac_clock_ms() + KILL_PATIENCE_MS;

	kill(-command->pid, SIGKILL);
	while (!command_has_ended(command) && pac_clock_ms() < deadline) {
		usleep(1000);
	}
}

/* Returns true if the program succeeded. Otherwise says what it did instead. */
static bool
command_wait(struct command *command, uint32_t timeout_ms, const atomic_bool *stop, char *failure,
	     size_t size)
{
	uint64_t deadline = pac_clock_ms() + timeout_ms;
	bool ended = false;

	command->status = W_EXITCODE(255, 0);
	/* What it wrote before its exit is still in the pipes, so they are read once more. */
	while (command_collect(command, ended ? 0 : LOOK_PERIOD_MS) || !ended) {
		ended = ended || command_has_ended(command);
		if (command->output_length > PAC_KEY_FILE_MAX) {
			snprintf(failure, size, "printed more than %d bytes, which is no key",
				 PAC_KEY_FILE_MAX);
		} else if (*stop) {
			snprintf(failure, size, "was killed, because the target stops");
		} else if (pac_clock_ms() >= deadline + (ended ? KILL_PATIENCE_MS : 0)) {
			snprintf(failure, size,
				 "did not end within timeout_ms, %u ms, and was killed",
				 timeout_ms);
		} else {
			continue;
		}
		if (!ended) {
			command_kill(command);
		}
		return false;
	}
	if (WIFSIGNALED(command->status)) {
		snprintf(failure, size, "was ended by signal %d", WTERMSIG(command->status));
	} else {
		snprintf(failure, size, "failed with status %d", WEXITSTATUS(command->status));
	}
	return command->status == 0;
}

/* Whether this is UTF-8 that a terminal could show. A raw key is, with a chance of 2^-33. */
static bool
is_text(const char *bytes, size_t length)
{
	unsigned long c;

	for (int width; length > 0; bytes += width, length -= width) {
		width = UTF8_getc((const unsigned char *)bytes, length, &c);
		if (width <= 0 || (c < ' ' && (c < '\t' || c > '\r') && c != '\033')) {
			return false;
		}
	}
	return true;
}

/* The length of the hex at the start of text, in however many groups, if it is long; or 0. */
static size_t
suspect_hex(const char *text)
{
	size_t digits = 0, length = 0;

	for (size_t i = 0; isxdigit((uint8_t)text[i]) ||
			   (i > 0 && text[i] != '\0' && strchr(" \t\r\n:-,", text[i]) != NULL);
	     i++) {
		if (isxdigit((uint8_t)text[i])) {
			digits++;
			length = i + 1;
		}
	}
	/* A lone digit is the last letter of the word before. */
	return digits >= SUSPECT_HEX_DIGITS && isxdigit((uint8_t)text[1]) ? length : 0;
}

/* The length of the word at the start of text, if it could be base64 or a line of it; or 0. */
static size_t
suspect_word(const char *text)
{
	size_t run = strspn(text, KEY_SYMBOLS), capitals = 0, small = 0;

	for (size_t i = 0; i < run; i++) {
		capitals += isupper((uint8_t)text[i]) != 0;
		small += islower((uint8_t)text[i]) != 0;
	}
	if (run >= SUSPECT_RUN && strcspn(text, DIGITS_AND_CAPITALS) < run) {
		return run;
	}
	return run >= SUSPECT_BASE64_RUN && capitals >= 2 && small >= 2 ? run : 0;
}

/* Rewrite text as one line, without the parts that could be a key, which a trace would print. */
static size_t
text_censor(char *text)
{
	char *to = text;

	for (const char *from = text; *from != '\0';) {
		size_t word = suspect_word(from), hidden = word;

		/* Hex that begins inside such a word may go on in the next line. */
		for (size_t i = 0; i < PAC_MAX(word, 1); i++) {
			size_t hex = suspect_hex(from + i);

			hidden = hex > 0 ? PAC_MAX(hidden, i + hex) : hidden;
		}

		if (hidden > 0) {
			to = mempcpy(to, "[hidden]", strlen("[hidden]"));
		} else if ((uint8_t)*from > ' ') {
			*to++ = *from;
		} else if (to > text && to[-1] != ' ') {
			*to++ = ' ';
		}
		from += PAC_MAX(hidden, 1);
	}
	to -= to > text && to[-1] == ' ';
	*to = '\0';
	return to - text;
}

/* A cut may have split a character. */
static char *
text_align(char *text)
{
	while ((*text & 0xc0) == 0x80) {
		text++;
	}
	return text;
}

static int
command_explain(struct command *command, const char *failure, struct pac_error *err)
{
	char *end = command->complaint + command->complaint_length, *text;
	size_t length;

	*end = '\0';
	text = text_align(command->complaint);
	if (!is_text(text, end - text)) {
		return pac_error_set(
			err, PAC_E_NO_KEY,
			"the command '%s' %s. Its standard error is not UTF-8 text, and "
			"is not shown",
			command->argv[0], failure);
	}
	length = text_censor(text);
	return pac_error_set(err, PAC_E_NO_KEY, "the command '%s' %s%s%s%s", command->argv[0],
			     failure, length > 0 ? ". Its standard error: " : "",
			     length > COMPLAINT_QUOTED ? "..." : "",
			     text_align(text + length - PAC_MIN(length, COMPLAINT_QUOTED)));
}

/* The arguments are saved in configs, and every user can list them. */
static bool
command_holds_key(const struct command *command)
{
	const char *output = (const char *)command->output;
	size_t length = strcspn(output, "\r\n");

	for (char *const *argument = command->argv; *argument != NULL; argument++) {
		if (length >= PAC_KEY_SIZE &&
		    memmem(*argument, strlen(*argument), output, length)) {
			return true;
		}
	}
	return false;
}

static int
command_run(struct command *command, uint32_t timeout_ms, const atomic_bool *stop,
	    uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct pac_error cause;
	char failure[96];

	if (command_start(command, err) != 0) {
		return err->code;
	}
	if (!command_wait(command, timeout_ms, stop, failure, sizeof(failure))) {
		return command_explain(command, failure, err);
	}
	if (command->output_length == 0) {
		return command_explain(command, "printed nothing", err);
	}
	if (command_holds_key(command)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the key is among the command's arguments, so a saved config "
				     "would hold it: have the command fetch the key");
	}
	if (pac_key_parse(command->output, command->output_length, key, &cause) != 0) {
		return pac_error_set(err, cause.code, "the command '%s' printed no key. %s",
				     command->argv[0], cause.message);
	}
	return 0;
}

int
pac_key_command_run(char *const argv[], uint32_t timeout_ms, const atomic_bool *stop,
		    uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct command *command;
	int rc;

	/* A service's PATH and folder are not those of the operator's shell. */
	if (argv[0][0] != '/') {
		return pac_error_set(err, PAC_E_INVALID,
				     "the command '%s' is not an absolute path: give the program's "
				     "whole path, and then each argument by itself",
				     argv[0]);
	}
	command = pac_secret_alloc(sizeof(*command));
	if (command == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
	}
	command->argv = argv;
	rc = command_run(command, timeout_ms, stop, key, err);
	close(command->pipes[0].fd);
	close(command->pipes[1].fd);
	pac_secret_free(command, sizeof(*command));
	return rc;
}
