// Show an agent's open questions, plans and requests for approval, and send the user's answers.

const questionCards = new Map();

function createQuestionCard(question) {
  const isQuestion = question.kind === "question";
  const input = element("input");
  input.ariaLabel = input.placeholder = isQuestion ? "Your answer" : "What to do instead, if you reject it";
  const card = element("form", "question");
  const answer = (verdict, text, done) => act(card, "answer", { agent: question.agent, question: question.id, verdict, text }, done);
  const reply = (text) => answer("approve", text, "Answered");
  const reject = () => answer("reject", input.value.trim() || null, "Rejected");
  // Enter in the input never approves, because what was typed may say no.
  card.addEventListener("submit", (event) => {
    event.preventDefault();
    if (input.value.trim()) isQuestion ? reply(input.value) : reject();
  });
  // The agent's next request can appear in the same place between the two clicks of a double click.
  card.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
  let controls = [input, button("action danger", "Reject", reject), button("action primary", "Approve", () => answer("approve", null, "Approved"))];
  if (isQuestion) controls = [input, element("button", "action primary", "Answer")];
  if (isQuestion && question.choices.length) controls = question.choices.map((choice) => button("action", choice, () => reply(choice)));
  card.append(
    element("h3", "", `This agent ${question.heading}`),
    element(["cell", "command"].includes(question.kind) ? "pre" : "p", "asked", question.text),
    element("p", "faint small", question.note),
    element("div", "actions", ...controls),
  );
  return card;
}

// A card is kept while its question is open, so that an answer being typed is not lost.
function drawQuestions(questions) {
  for (const [id, card] of questionCards) {
    if (questions.some((question) => question.id === id)) continue;
    if (card.contains(document.activeElement)) byId("transcript").focus();
    card.remove();
    questionCards.delete(id);
  }
  for (const question of questions.filter(({ id }) => !questionCards.has(id))) {
    questionCards.set(question.id, byId("questions").appendChild(createQuestionCard(question)));
  }
}
