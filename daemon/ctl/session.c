#include "ctl/session.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "ctl/output.h"

static volatile sig_atomic_t was_interrupted;
static struct replica *volatile to_interrupt;

json_t *try_to_ask(const struct call *call, const char *command, json_t *arguments,
		   struct replica_result *result)
{
	char *question = arguments ? json_dumps(arguments, JSON_COMPACT) : NULL;
	json_decref(arguments);
	char *text = NULL;
	enum replica_code code = replica_admin(call->replica, command, question, &text, result);
	free(question);
	if (code)
		return NULL;

	json_error_t error;
	json_t *answer = json_loads(text, JSON_DECODE_ANY, &error);
	free(text);
	if (!answer)
		die(REPLICA_SYSTEM, "the daemon's answer to %s is malformed: %s", command,
		    error.text);
	return answer;
}

json_t *ask(const struct call *call, const char *command, json_t *arguments)
{
	struct replica_result result;
	json_t *answer = try_to_ask(call, command, arguments, &result);
	die_if_failed(&result);
	return answer;
}

uint64_t clock_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

bool sleep_ns(uint64_t duration_ns)
{
	if (!interrupted())
		nanosleep(&(struct timespec){duration_ns / SECOND, duration_ns % SECOND}, NULL);
	return !interrupted();
}

static void note_interrupt(int number UNUSED)
{
	was_interrupted = true;
	if (to_interrupt)
		replica_interrupt(to_interrupt);
}

void catch_interrupts(struct replica *replica)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
	to_interrupt = replica;
	struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND}, before;
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		if (!sigaction(numbers[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
}

bool interrupted(void)
{
	return was_interrupted;
}
