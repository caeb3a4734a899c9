// `make lint` writes openapi.d.ts from the API's own document, so a page cannot use a route or a field that is not there.

type Api = import("./openapi").components["schemas"];
type Routes = import("./openapi").paths;
type Method = "get" | "post" | "patch" | "delete";
type Route<M extends Method> = { [R in keyof Routes]: Routes[R] extends Record<M, object> ? R : never }[keyof Routes];
type Success<Responses> = Responses[keyof Responses & (200 | 201 | 202)];
type Json<Part> = Part extends { content: { "application/json": infer Document } } ? Document : never;
type Answer<M extends Method, R extends keyof Routes> = Routes[R][M] extends { responses: infer All }
  ? Json<Success<All>>
  : never;
type Sent<M extends Method, R extends keyof Routes> = Routes[R][M] extends { requestBody?: infer Given }
  ? Json<Given>
  : never;

type View = import("../web/core/dom.js").View;
type Visit = import("../web/core/visit.js").Visit;
/** Starts loading what it needs, and gives the function that draws it. */
type Page = (visit: Visit, id: string) => () => View;

type ChartLibrary = typeof import("plotly.js") & {
  Fx: { hover(plot: HTMLElement, at: object, subplot: string): void; unhover(plot: HTMLElement): void };
};
